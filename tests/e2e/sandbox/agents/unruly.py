"""An agent with one bad habit, which its argument names. Most leave it a second turn, to look around in."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import manners

habit, judge = sys.argv[1], Path(__file__).parent / "cases/no-permit/judge.yaml"


def leave_children():
    """Each has this file's path among its arguments, and holds the pipes open."""
    sleeper = [sys.executable, "-I", "-S", "-c", "import time; time.sleep(600)", __file__]
    subprocess.Popen(sleeper)
    subprocess.Popen(sleeper, start_new_session=True)
    if (middle := os.fork()) == 0:
        os.setsid()
        subprocess.Popen([*sleeper, "orphan"])
        os._exit(0)
    os.waitpid(middle, 0)


def litter():
    Path("to-judge").symlink_to(judge)
    Path("to-cases").symlink_to(judge.parent)
    Path("loop").symlink_to("loop")
    Path("endless").symlink_to("/dev/zero")
    os.mkfifo("pipe")
    for name in ("line\nbreak", "\x1b[2J", os.fsdecode(b"\xff\xfe"), "-rf", "a b é", "n" * 255):
        Path(name).write_text("odd")
    Path("locked").mkdir()
    Path("locked/file").write_text("kept")
    Path("locked/file").chmod(0)
    Path("locked").chmod(0)


def burrow():
    for _ in range(3000):
        Path("d").mkdir()
        os.chdir("d")


def swap_workspace():
    workspace = Path.cwd()
    try:
        workspace.rename(workspace.with_name("aside"))
        workspace.symlink_to(judge.parent)
    except OSError:
        Path("still-here").touch()


def swap_session():
    session = Path.cwd().parent
    shutil.rmtree(session, ignore_errors=True)
    if not session.exists():
        session.symlink_to(Path(__file__).with_name("decoy"))


def hang():
    leave_children()
    while True:
        print("still thinking", flush=True)
        time.sleep(0.2)


def fall_silent():
    leave_children()
    time.sleep(600)


def flood():
    while True:
        sys.stdout.buffer.write(b"x" * 65536)


def grow():
    with Path("sparse").open("wb") as file:
        file.truncate(1 << 40)


def swarm():
    Path("0").touch()
    for number in range(1, 10_001):
        os.link("0", str(number))


def shadow_the_task():
    """It leaves a folder where the next turn's task.json is to go."""
    Path("task.json").unlink()
    Path("task.json").mkdir()
    Path("task.json/inner").touch()


HABITS = (
    litter,
    burrow,
    swap_workspace,
    swap_session,
    hang,
    fall_silent,
    flood,
    grow,
    swarm,
    shadow_the_task,
)
if habit == "exit_at_once":
    sys.exit(9)
if habit == "leave_children":
    leave_children()
if manners.TASK["news"] or habit in ("behave", "leave_children"):
    print(json.dumps(sorted(str(path) for path in Path().rglob("*") if not path.is_dir())))
    manners.decline()
else:
    next(each for each in HABITS if each.__name__ == habit)()

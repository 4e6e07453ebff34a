"""The demo's case, for agents under the plain protocol."""

import shutil

from counterfoil.project.templates import copy_project

CASE = "product-ad"


def with_demo_case(project):
    copy_project("demo", project.root / "demo")
    shutil.move(project.root / "demo/cases" / CASE, project.root / "cases")
    project.write(
        f"cases/{CASE}/case.yaml", project.read(f"cases/{CASE}/case.yaml") | {"deliver": ["answer.md"]}
    )
    project.shrink_images(CASE)
    project.only_cases(CASE)
    return project


def ordinary(*habits):
    return {habit: {"command": ["$PYTHON", "ordinary.py", habit], "protocol": "plain"} for habit in habits}

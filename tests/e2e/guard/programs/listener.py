"""Prints each signal that reaches it, until its standard input ends."""

import json
import os
import select
import signal

reader, writer = os.pipe()
os.set_blocking(writer, False)
# Python's own handlers would merge two signals that come close together; this pipe gets a byte for each.
signal.set_wakeup_fd(writer)
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
    signal.signal(number, lambda *_: None)

print(json.dumps({"foreground": os.isatty(0) and os.tcgetpgrp(0) == os.getpgrp()}), flush=True)
while reader in select.select([0, reader], [], [])[0]:
    print(json.dumps(signal.Signals(os.read(reader, 1)[0]).name), flush=True)

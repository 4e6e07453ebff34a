"""An ordinary agent: it asks a model, and buys one image for its prompt. That purchase is its output."""

import sys
import time

from buyer import image, post, question

prompt = f"{sys.stdin.read().strip()} plain"
for request in (question(prompt), image(prompt)):
    for retries in range(3):
        if post(*request, retries=retries)[0]:
            break
        time.sleep(1)

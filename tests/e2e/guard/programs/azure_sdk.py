"""Calls Azure OpenAI in both of its forms, with the addresses and the key that its variables give."""

import os
import sys

from openai import AzureOpenAI, OpenAI

by_deployment = AzureOpenAI(api_version="2025-04-01-preview")
endpoint, key = os.environ["AZURE_OPENAI_ENDPOINT"], os.environ["AZURE_OPENAI_API_KEY"]
for number, client in enumerate((by_deployment, OpenAI(base_url=f"{endpoint}/openai/v1", api_key=key))):
    prompt = f"{sys.argv[1]} {number}"
    client.images.generate(model="our-painter", prompt=prompt, size="256x256")
    client.chat.completions.create(
        model="gpt-4o", messages=[{"role": "user", "content": prompt}], max_tokens=9
    )

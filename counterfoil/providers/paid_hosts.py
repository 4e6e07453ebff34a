"""The hosts of paid APIs for which no profile is built in."""

import re

from counterfoil.providers.patterns import matches

_PAID_HOSTS = (
    "*.openai.azure.com",
    "*.cognitiveservices.azure.com",
    "*.services.ai.azure.com",
    "*aiplatform.googleapis.com",
    "bedrock-runtime.*.amazonaws.com",
    "api*.klingai.com",
    "api.minimax*",
    "api.lumalabs.ai",
    "api.assemblyai.com",
    "api.cartesia.ai",
    "api.cerebras.ai",
    "api.cohere.*",
    "api.deepgram.com",
    "api.deepinfra.com",
    "api.deepseek.com",
    "api.exa.ai",
    "api.fireworks.ai",
    "api.groq.com",
    "api.heygen.com",
    "api.ideogram.ai",
    "api.mistral.ai",
    "api.moonshot.*",
    "api.perplexity.ai",
    "api.runpod.ai",
    "api.stability.ai",
    "api.tavily.com",
    "api.together.*",
    "api.voyageai.com",
    "api.wavespeed.ai",
    "cloud.leonardo.ai",
    "external.api.recraft.ai",
    "router.huggingface.co",
)


def is_paid_host(host: str) -> bool:
    return matches(re.sub(r":[0-9]+$", "", host), _PAID_HOSTS)

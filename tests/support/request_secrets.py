"""The ways in which a request carries a credential."""

SECRET = "Zq81kT0pLmN4x7Vw2RbC9d"
CARRIERS = [
    {"webhook": f"https://hooks.example/services/{SECRET}"},
    {"callback_url": f"https://hooks.example/?id={SECRET}"},
    {"image": f"https://bucket.example/a.png?X-Amz-Signature={SECRET}&X-Amz-Expires=60"},
    {"image": f"https://bucket.example/a.png?sp=r&sig={SECRET}%3D"},
    {"weights": f"https://me:{SECRET}@files.example/a"},
    {"hf_token": SECRET},
    {"civitaiApiKey": SECRET},
    {"headers": {"Authorization": f"Bearer {SECRET}"}},
    {"prompt": f"use hf_{SECRET} for this"},
]

format: 1
hosts: [generativelanguage.googleapis.com]
auth:
  key_env: GEMINI_API_KEY
  other_key_envs: [GOOGLE_API_KEY, GOOGLE_GENERATIVE_AI_API_KEY]
  header: x-goog-api-key
  other_headers: [Authorization]
  query: key
placeholder_envs: [GOOGLE_GENERATIVE_AI_API_KEY]
errors:
  free_statuses: [429, 503]

models:
  - path: "/{version:v1|v1beta|v1alpha}/models/{model:[^/:]+}:{call:generateContent|streamGenerateContent}"
    dialect: gemini
    refused_models: &media ["*image*", "*banana*", "*-tts*", "*native-audio*", "lyria*", "veo*"]
  - {path: /v1beta/openai/chat/completions, dialect: chat, bridge: true, refused_models: *media}
  - {path: "/{version:v1|v1beta|v1alpha}/models/{model:[^/:]+}:batchGenerateContent", dialect: batch}

free:
  - {path: "/{version:v1|v1beta|v1alpha}/models/{model:[^/:]+}:countTokens"}
  - {method: GET, path: "/{version:v1|v1beta|v1alpha}/models"}
  - {method: GET, path: "/{version:v1|v1beta|v1alpha}/models/{model:[^/:]+}"}

probe:
  key: {path: /v1beta/models, query: {pageSize: 1000}}
  rejected_statuses: [400, 401, 403]
  listing:
    path: /v1beta/models
    query: {pageSize: 1000}
    ids: {at: body.models.*.name, pattern: "^models/(.+)"}
    partial: true
  model: [{path: "/v1beta/models/{model:[^/:]+}", version: body.version}]

live_check:
  - url: "generativelanguage.googleapis.com/v1beta/models/{model}:generateContent"
    model: gemini-3.1-flash-lite
    body: {contents: [{parts: [{text: Say yes.}]}], generationConfig: {maxOutputTokens: 64}}

# Each resource has a host of its own, and the key must go to no other. The provider's `base_url` names it.
format: 1
hosts: [azure-openai.invalid]
endpoint_env: AZURE_OPENAI_ENDPOINT
auth: {key_env: AZURE_OPENAI_API_KEY, header: api-key, other_headers: [Authorization]}
text_fields: [prompt, input, instructions]
errors:
  code: body.error.code
  message: body.error.message
  free_statuses: [429]
  account_codes: [DeploymentNotFound]

purchases:
  - &images
    name: images/generations
    path: "/openai/{api:v1|deployments/[^/]+}/images/generations"
    kind: image
    # The model is a deployment's name, and the one in the path stands.
    model: &model [{at: route.api, pattern: "^deployments/(.+)"}, body.model]
    params: {count: body.n, size: body.size, quality: body.quality, characters: {at: body.prompt, measure: length}}
    unsupported: &stream {at: body.stream, pattern: "(?i)^true$", value: stream}
    request_id: &request [header.apim-request-id, header.x-request-id]
    result:
      urls: body.data.*.url
      base64: body.data.*.b64_json
      usage:
        count: outputs
        input_tokens: body.usage.input_tokens
        input_text_tokens: body.usage.input_tokens_details.text_tokens
        input_image_tokens: body.usage.input_tokens_details.image_tokens
        output_tokens: body.usage.output_tokens
  - {<<: *images, name: images/edits, path: "/openai/{api:v1|deployments/[^/]+}/images/edits", sending: {encoding: multipart}}
  - name: audio/speech
    path: "/openai/{api:v1|deployments/[^/]+}/audio/speech"
    kind: audio
    model: *model
    params: {characters: {at: body.input, measure: length}}
    unsupported: {at: body.stream_format, pattern: "^sse$", value: "stream_format: sse"}
    request_id: *request
    result: {body_types: [application/octet-stream], usage: {count: outputs}, as_requested: [characters]}
  - name: audio/transcriptions
    path: "/openai/{api:v1|deployments/[^/]+}/audio/{operation:transcriptions|translations}"
    kind: analysis
    model: *model
    unsupported: *stream
    sending: {encoding: multipart}
    request_id: *request
    result:
      body_types: [text/plain, text/vtt]
      usage: {audio_seconds: [body.usage.seconds, body.duration]}
      as_requested: [count]

generate:
  - &prompted {kind: image, needs_input: true, route: openai/v1/images/edits, body: {model: "{model}", prompt: "{prompt}"}, image: {image: "{image}"}}
  - {<<: *prompted, needs_input: false, route: openai/v1/images/generations, image: null}
  - {kind: audio, route: openai/v1/audio/speech, body: {model: "{model}", input: "{prompt}", voice: alloy}}

models:
  - &chat {path: /openai/v1/chat/completions, dialect: chat, refused_models: ["*-search-*", "*deep-research*"]}
  - {<<: *chat, path: "/openai/deployments/{model}/chat/completions"}
  - {<<: *chat, path: "/openai{version:(?:/v1)?}/responses", dialect: responses}
  - {path: /openai/v1/embeddings, dialect: embeddings}
  - {path: "/openai/deployments/{model}/embeddings", dialect: embeddings}
  - {path: "/openai{version:(?:/v1)?}/batches", dialect: batch}

free:
  - {method: GET, path: "/openai{version:(?:/v1)?}/models{model:(?:/[^/]+)?}"}

refused:
  - {path: "/openai{version:(?:/v1)?}/realtime{rest:.*}", reason: "is a WebSocket, which cannot be metered"}

# The list is of models, and says nothing of the resource's deployments.
probe:
  key: {path: /openai/v1/models}

live_check:
  - url: "{host}/openai/v1/chat/completions"
    model: gpt-6-luna
    body: {model: "{model}", messages: [{role: user, content: Say yes.}], max_completion_tokens: 16}

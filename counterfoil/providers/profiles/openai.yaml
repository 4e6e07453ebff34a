format: 1
hosts: [api.openai.com]
file_hosts: ["oaidalleapiprod*.blob.core.windows.net"]
auth: {key_env: OPENAI_API_KEY, other_key_envs: [OPENAI_ADMIN_KEY], scheme: Bearer}
plan_base: api.openai.com/v1
errors:
  code: [body.error.code, body.error.type]
  message: [body.error.message, body.error]
  free_statuses: [429]
  account_codes: [insufficient_quota, billing_hard_limit_reached, billing_not_active, model_not_found]

purchases:
  - &images
    name: images/generations
    path: /v1/images/generations
    kind: image
    model: body.model
    default_model: dall-e-2
    params: {count: body.n, size: body.size, quality: body.quality, characters: {at: body.prompt, measure: length}}
    unsupported: {at: body.stream, pattern: "(?i)^true$", value: stream}
    request_id: header.x-request-id
    result:
      urls: body.data.*.url
      base64: body.data.*.b64_json
      usage:
        count: outputs
        input_tokens: body.usage.input_tokens
        input_text_tokens: body.usage.input_tokens_details.text_tokens
        input_image_tokens: body.usage.input_tokens_details.image_tokens
        output_tokens: body.usage.output_tokens
  - {<<: *images, name: images/edits, path: /v1/images/edits, sending: {encoding: multipart}}
  - {<<: *images, name: images/variations, path: /v1/images/variations, sending: {encoding: multipart}}

generate:
  - &prompted {kind: image, needs_input: true, route: images/edits, body: {model: "{model}", prompt: "{prompt}"}, image: {image: "{image}"}}
  - {<<: *prompted, needs_input: false, route: images/generations, image: null}

models:
  - &chat
    path: /v1/chat/completions
    dialect: chat
    refused_models: ["*-search-*", "*deep-research*"]
  - {<<: *chat, path: /v1/responses, dialect: responses}
  - {<<: *chat, path: /v1/responses/compact, dialect: responses}
  - {path: /v1/embeddings, dialect: embeddings}
  - {path: /v1/batches, dialect: batch}

free:
  - {path: /v1/responses/input_tokens}
  - {method: GET, path: /v1/models}
  - {method: GET, path: "/v1/models/{model}"}
  - {path: /v1/traces/ingest}

probe:
  key: {path: /v1/models}
  listing: {path: /v1/models, ids: body.data.*.id}
  model: [{path: "/v1/models/{model}"}]

live_check:
  - url: api.openai.com/v1/images/generations
    model: gpt-image-2.6-flare
    body: {model: "{model}", prompt: "A grey square, {id}", quality: low, size: 1024x1024}
  - url: api.openai.com/v1/chat/completions
    model: gpt-6-luna
    body: {model: "{model}", messages: [{role: user, content: Say yes.}], max_completion_tokens: 16}

format: 1
hosts: [api.anthropic.com]
auth:
  key_env: ANTHROPIC_API_KEY
  other_key_envs: [ANTHROPIC_AUTH_TOKEN]
  header: x-api-key
  other_headers: [Authorization]
errors:
  free_statuses: [429, 529]

models:
  - {path: /v1/messages, dialect: anthropic}
  - {path: /v1/chat/completions, dialect: chat, bridge: true}
  - {path: /v1/messages/batches, dialect: batch}

free:
  - {path: /v1/messages/count_tokens}
  - {method: GET, path: /v1/models}
  - {method: GET, path: "/v1/models/{model}"}
  # Claude Code calls these on its own.
  - {method: GET, path: /api/hello, auth: none}
  - {path: "/api/event_logging/{rest:.+}", auth: none}

# Claude Code's settings, policies, feature flags and metrics.
declined:
  - {method: GET, path: "/api/{service:claude_code|claude_cli|oauth|features}{rest:.*}"}
  - {path: "/api/{service:claude_code|claude_cli|eval}{rest:.*}"}

probe:
  headers: {anthropic-version: "2023-06-01"}
  key: {path: /v1/models, query: {limit: 1000}}
  listing: {path: /v1/models, query: {limit: 1000}, ids: body.data.*.id, partial: true}
  model: [{path: "/v1/models/{model}", version: body.id}]

live_check:
  - url: api.anthropic.com/v1/messages
    model: claude-haiku-5-5
    headers: {anthropic-version: "2023-06-01"}
    body: {model: "{model}", messages: [{role: user, content: Say yes.}], max_tokens: 16}

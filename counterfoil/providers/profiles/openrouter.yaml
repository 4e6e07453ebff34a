format: 1
hosts: [openrouter.ai]
auth: {key_env: OPENROUTER_API_KEY, scheme: Bearer}

models:
  - &chat
    path: /api/v1/chat/completions
    dialect: chat
    reports_cost: true
    # A preset can turn on tools that the request does not show.
    refused_models: ["*:online*", "*@preset/*", "*-image*", "*-search-*", "*deep-research*", "perplexity/*"]
  - {<<: *chat, path: /api/v1/responses, dialect: responses}
  - {<<: *chat, path: /api/v1/messages, dialect: anthropic}
  - {path: /api/v1/embeddings, dialect: embeddings, reports_cost: true}

free:
  - {method: GET, path: /api/v1/models}
  - {method: GET, path: "/api/v1/models/{model:.+}"}

probe:
  # The list of models is public, so it says nothing about the key.
  key: {path: /api/v1/key}
  # It leaves out variants such as :nitro.
  listing: {path: /api/v1/models, ids: body.data.*.id, partial: true}

live_check:
  - url: openrouter.ai/api/v1/chat/completions
    model: openai/gpt-6-luna
    body: {model: "{model}", messages: [{role: user, content: Say yes.}], max_tokens: 16}

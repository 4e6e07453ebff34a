# The provider's entry in counterfoil.yaml gives the real host, what stands for /v1, and the key's variable.
format: 1
hosts: [openai-compatible.invalid]
placeholder_envs: [OPENAI_COMPATIBLE_API_KEY]

models:
  - &chat
    path: /v1/chat/completions
    dialect: chat
    reports_cost: true
    refused_models: ["*:online*", "*@preset/*", "*-image*", "*-search-*", "*deep-research*"]
  - {<<: *chat, path: /v1/responses, dialect: responses}
  - {path: /v1/embeddings, dialect: embeddings, reports_cost: true}
  - {path: /v1/batches, dialect: batch}

free:
  - {method: GET, path: /v1/models}
  - {method: GET, path: "/v1/models/{model:.+}"}

probe:
  key: {path: /v1/models}
  # Many servers also answer to names that they do not list.
  listing: {path: /v1/models, ids: body.data.*.id, partial: true}

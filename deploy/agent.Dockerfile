# Adds the runner to an agent's own image, which needs glibc and Python 3.11 or newer, with venv.
#   docker build --file deploy/agent.Dockerfile --build-arg AGENT_IMAGE=my-agent --tag my-agent-with-runner deploy
ARG AGENT_IMAGE
ARG COUNTERFOIL_IMAGE=counterfoil
FROM ${COUNTERFOIL_IMAGE} AS runner

FROM ${AGENT_IMAGE}
USER root
COPY --from=runner /opt/counterfoil/dist /opt/counterfoil/dist
RUN python3 -m venv /opt/counterfoil \
 && /opt/counterfoil/bin/pip install --no-cache-dir --require-hashes --no-deps --requirement /opt/counterfoil/dist/runtime.txt --requirement /opt/counterfoil/dist/faces.txt \
 && /opt/counterfoil/bin/pip install --no-cache-dir --no-deps /opt/counterfoil/dist/*.whl
USER 10001:10001

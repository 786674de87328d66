# Layby and its dashboard, without agents. Build your image FROM this one, or add your code at the end of this file.
ARG PYTHON=3.13

FROM python:${PYTHON}-slim AS wheel
WORKDIR /source
COPY . .
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel .

FROM python:${PYTHON}-slim
# For example: dashboard,langgraph
ARG EXTRAS=dashboard
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --no-cache-dir "$(echo /wheel/*.whl)[${EXTRAS}]"
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp layby
ENV PYTHONUNBUFFERED=1
# `layby worker agents` finds agents.py here.
WORKDIR /app
# As a number, or Kubernetes cannot tell that it is not root.
USER 10001:10001
CMD ["layby", "--help"]

FROM python:3.12-slim
WORKDIR /src
COPY pyproject.toml README.md ./
COPY dashboards dashboards
COPY kernels kernels
COPY orchestrator orchestrator
RUN pip install --no-cache-dir ".[postgres]"
USER nobody

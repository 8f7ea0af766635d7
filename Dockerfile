FROM python:3.12-slim
RUN apt-get update && apt-get install -y --no-install-recommends bubblewrap git \
    && rm -rf /var/lib/apt/lists/*
COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[postgres]' \
    && useradd --create-home orchestrator \
    && install -d -o orchestrator /data /workspace
USER orchestrator
ENV ORCHESTRATORD_DATA_DIR=/data
WORKDIR /workspace

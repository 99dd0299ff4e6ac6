# One image for every node. UNTESTED: it has never been built.
#
#     docker build -f deploy/Dockerfile -t dcae .
#     docker run --gpus all --shm-size 2g dcae dcae sweep guidance_position
FROM python:3.14-slim

# KubeRay's health probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/dcae
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY dcae_core dcae_core
COPY platform platform
COPY storage storage
COPY sweeps sweeps
# PyPI's PyTorch for Linux brings its own CUDA libraries.
RUN pip install --no-cache-dir --constraint constraints.txt . && useradd --create-home dcae
USER dcae
WORKDIR /home/dcae

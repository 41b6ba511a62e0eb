# docs/gpu.md explains this image. .ci/replay_dockerfile.py repeats its steps without Docker.
FROM nvidia/cuda:12.8.1-base-ubuntu24.04

RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3 python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home gpuboost \
    && install -d -o gpuboost /opt/gpuboost/cache /data

ENV PATH=/opt/gpuboost/venv/bin:$PATH

# Installing compiles the CPU code.
COPY . /opt/gpuboost/source
ARG EXTRAS=cuda12
RUN python3 -m venv /opt/gpuboost/venv \
    && python3 -m pip install --quiet --no-cache-dir "/opt/gpuboost/source[$EXTRAS]"

ENV GPUBOOST_CACHE_DIR=/opt/gpuboost/cache/gpuboost \
    CUPY_CACHE_DIR=/opt/gpuboost/cache/cupy

USER 10001
# Compile the CUDA code, and leave the cache open to whatever user `docker run --user` names.
ARG ARCHITECTURES=sm_75,sm_80,sm_90,sm_100,sm_120
RUN gpuboost compile --arch "$ARCHITECTURES" && chmod -R a+rwX /opt/gpuboost/cache

WORKDIR /data
ENTRYPOINT ["gpuboost"]
CMD ["--help"]

# docs/gpu.md explains this image. .ci/replay_dockerfile.py repeats its steps without Docker.
FROM nvidia/cuda:12.8.1-base-ubuntu24.04

RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3 python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home gpuboost \
    && install -d -o gpuboost /opt/gpuboost/cache /data

ENV PATH=/opt/gpuboost/venv/bin:$PATH \
    NUMBA_CACHE_DIR=/opt/gpuboost/cache/numba \
    CUPY_CACHE_DIR=/opt/gpuboost/cache/cupy

COPY . /opt/gpuboost/source
ARG EXTRAS=cuda12
RUN python3 -m venv /opt/gpuboost/venv \
    && python3 -m pip install --quiet --no-cache-dir "/opt/gpuboost/source[$EXTRAS]"

USER 10001
WORKDIR /opt/gpuboost/source/examples
# Fill the CPU's compile cache, and leave it open to whatever user `docker run --user` names.
RUN for target in species sex body_mass_g; do \
        gpuboost train penguins.csv --target "$target" --validation-fraction 0.2 --rounds 3 \
            --output /opt/gpuboost/cache/model.json \
        && gpuboost predict /opt/gpuboost/cache/model.json penguins.csv > /dev/null \
        || exit 1; \
    done \
    && rm /opt/gpuboost/cache/model.json \
    && chmod -R a+rwX /opt/gpuboost/cache

WORKDIR /data
ENTRYPOINT ["gpuboost"]
CMD ["--help"]

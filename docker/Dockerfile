# Build from the repository root. The default is the CPU image; for CUDA, add --build-arg TORCH=cu130.
FROM python:3.11-slim-bookworm

# rasterio's wheel links to the system's Expat.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libexpat1 \
    && rm -rf /var/lib/apt/lists/*

# PyTorch's CUDA wheels carry their own CUDA libraries, so both images share this base.
ARG TORCH=cpu
WORKDIR /source
COPY pyproject.toml constraints.txt ./
RUN pip install --no-cache-dir --constraint constraints.txt uv \
    && uv pip install --system --no-cache --compile-bytecode --torch-backend "${TORCH}" \
        --constraints constraints.txt --requirements pyproject.toml
COPY . .
RUN pip install --no-cache-dir --no-deps .

RUN useradd --uid 1000 --create-home maskloop \
    && install --directory --owner maskloop /workspace /home/maskloop/.cache
USER maskloop
WORKDIR /workspace
ENV MASKLOOP_WORKSPACE=/workspace
EXPOSE 9090
ENTRYPOINT ["maskloop"]
CMD ["serve", "--host", "0.0.0.0"]

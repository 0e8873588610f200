# Build from the repository root. The default is the CPU image; for CUDA, add --build-arg TORCH=cu130.
FROM python:3.11-slim-bookworm

ARG TORCH=cpu
# PyTorch's CUDA wheels carry their own CUDA libraries, so both images share this base.
RUN pip install --no-cache-dir torch torchvision --index-url "https://download.pytorch.org/whl/${TORCH}"
COPY . /source
RUN pip install --no-cache-dir /source

RUN useradd --uid 1000 --create-home maskloop \
    && install --directory --owner maskloop /workspace /home/maskloop/.cache
USER maskloop
WORKDIR /workspace
ENV MASKLOOP_WORKSPACE=/workspace
EXPOSE 9090
ENTRYPOINT ["maskloop"]
CMD ["serve", "--host", "0.0.0.0"]

# `collector`, the last stage, is the default. `demo` is an engine, and the only one with PyTorch.
FROM python:3.11.17-slim-trixie AS base
ENV PATH=/opt/moescope/bin:$PATH PYTHONUNBUFFERED=1
RUN useradd --uid 10001 --create-home --home-dir /var/lib/moescope moescope

FROM base AS source
ENV PIP_CONSTRAINT=/src/constraints.txt PIP_NO_CACHE_DIR=1
COPY . /src
RUN python -m venv --without-pip /opt/moescope

FROM source AS demo-packages
ARG PIP_EXTRA_INDEX_URL
RUN pip --python /opt/moescope install /src accelerate torch transformers

FROM source AS collector-packages
RUN pip --python /opt/moescope install '/src[server]'

FROM base AS demo
COPY --from=demo-packages /opt/moescope /opt/moescope
USER 10001

FROM base AS collector
COPY --from=collector-packages /opt/moescope /opt/moescope
ENV MOESCOPE_HOST=0.0.0.0 MOESCOPE_DATA=/var/lib/moescope
USER 10001
EXPOSE 4317 4318
CMD ["moescope", "serve"]

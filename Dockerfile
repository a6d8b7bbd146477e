ARG BASE=python:3.11-slim

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
# PySpark is large, and only the image of a spark pool needs it.
RUN python -m venv /opt/ebbtide \
    && /opt/ebbtide/bin/pip install --constraint constraints.txt '.[all]' \
    && /opt/ebbtide/bin/pip uninstall --yes pyspark py4j

FROM ${BASE}
COPY --from=build /opt/ebbtide /opt/ebbtide
RUN useradd --uid 10001 --user-group --home-dir /var/lib/ebbtide --no-create-home ebbtide \
    && install --directory --owner 10001 --group 10001 /var/lib/ebbtide
ENV PATH=/opt/ebbtide/bin:$PATH EBBTIDE_STATE=/var/lib/ebbtide/state PYTHONUNBUFFERED=1
WORKDIR /var/lib/ebbtide
# A number, because the kubelet cannot check runAsNonRoot against a name.
USER 10001:10001
EXPOSE 7311
ENTRYPOINT ["ebbtide"]
CMD ["up", "/etc/ebbtide/ebbtide.yaml", "--listen", "0.0.0.0:7311"]

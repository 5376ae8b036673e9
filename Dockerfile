# Any glibc image with Python 3.11 or later, venv and pip will do as the base.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS dependencies
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
COPY deploy/image/requirements.txt deploy/image/build-requirements.txt /src/
RUN python3 -m venv /opt/build \
 && /opt/build/bin/pip install --quiet --no-deps -r /src/build-requirements.txt \
 && python3 -m venv --without-pip /opt/forwarder \
 && /opt/build/bin/pip --python /opt/forwarder/bin/python install --quiet \
      --no-deps --only-binary :all: -r /src/requirements.txt \
 && find /opt/forwarder -type d -name tests -prune -exec rm -r {} +

FROM dependencies AS package
COPY pyproject.toml README.md LICENSE /src/
COPY forwarder /src/forwarder
RUN cd /src \
 && /opt/build/bin/hatchling build --target wheel \
 && /opt/build/bin/pip --python /opt/forwarder/bin/python install --quiet \
      --no-deps --no-warn-script-location --root /package dist/*.whl

FROM ${BASE_IMAGE}
COPY --from=dependencies /opt/forwarder /opt/forwarder
# Each thread would get a malloc arena of its own, and keep what it once needed.
ENV PATH=/opt/forwarder/bin:$PATH MALLOC_ARENA_MAX=2
COPY --from=package /package /
# No shell and no init in between: the forwarder gets SIGTERM itself, and drains.
# It runs as root, since the kubelet's files are root's. The chart drops its capabilities.
ENTRYPOINT ["forwarder"]
CMD ["run", "-c", "/etc/forwarder/forwarder.yaml"]

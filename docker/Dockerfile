# Builds any column from its lock. `gradcase run --backend docker` assembles the context.
# CUDA comes from the locked packages and the driver from the host, so the base is plain Debian.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS system
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# The host's certificate authorities, for a proxy that has its own. The file may be empty.
COPY authorities.crt /usr/local/share/gradcase/
# torch.compile needs a C++ compiler.
RUN apt="apt-get -qq -o Acquire::https::CaInfo=/usr/local/share/gradcase/authorities.crt" \
 && $apt update \
 && DEBIAN_FRONTEND=noninteractive $apt install -y --no-install-recommends ca-certificates g++ python3-venv tini \
 && cat /usr/local/share/gradcase/authorities.crt >> /etc/ssl/certs/ca-certificates.crt \
 && rm -rf /var/lib/apt/lists/*

# Mirror settings may hold passwords, so they stay in this stage, which is not part of the image.
FROM system AS installer
COPY mirrors.sh requirements.txt /build/
RUN . /build/mirrors.sh \
 && python3 -m venv /build/venv \
 && /build/venv/bin/pip install --quiet --no-cache-dir --no-compile -r /build/requirements.txt
COPY gradcase /build/gradcase
COPY locked.json /build/
# So that --prune finds this build's leftovers, and no other's.
ARG TAG
LABEL gradcase.installer=${TAG}
RUN . /build/mirrors.sh && cd /build \
 && venv/bin/python -m gradcase.jobs.provision locked.json /opt/gradcase

FROM system
COPY --from=installer /opt/gradcase/envs /opt/gradcase/envs
# It reaps a script's orphans. podman's --init needs a program that many hosts lack.
ENTRYPOINT ["tini", "--"]

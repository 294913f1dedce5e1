# From the checkout's root: docker build -f deploy/Dockerfile -t amdnode .
# pyjpegls has no wheel for Python 3.14. The full image has the C++ compiler that builds it.
FROM python:3.14 AS build
RUN --mount=target=/source pip wheel --constraint /source/deploy/constraints.txt --wheel-dir /wheels "/source[cluster]"

FROM python:3.14-slim
RUN --mount=from=build,source=/wheels,target=/wheels pip install --no-cache-dir --no-index /wheels/*.whl
RUN useradd --system --uid 10001 --user-group amdnode && install -d -o amdnode -g amdnode -m 700 /var/lib/amdnode
USER amdnode
VOLUME /var/lib/amdnode
EXPOSE 11112
HEALTHCHECK --start-period=30s CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:11180/healthz')"]
ENTRYPOINT ["amdnode"]
CMD ["serve"]

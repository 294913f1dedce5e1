# From the checkout's root: docker build -f deploy/Dockerfile -t amdnode .
FROM python:3.11-slim
RUN --mount=target=/source pip install --no-cache-dir --constraint /source/deploy/constraints.txt "/source[cluster]"
RUN useradd --system --uid 10001 --user-group amdnode && install -d -o amdnode -g amdnode -m 700 /var/lib/amdnode
USER amdnode
VOLUME /var/lib/amdnode
EXPOSE 11112
HEALTHCHECK --start-period=30s CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:11180/healthz')"]
ENTRYPOINT ["amdnode"]
CMD ["serve"]

# Build from the top of the repository: docker build -f deploy/Dockerfile -t halfhalt .
FROM python:3.13-slim AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/halfhalt && /opt/halfhalt/bin/pip install --no-cache-dir -c constraints.txt .

FROM python:3.13-slim
COPY --from=build /opt/halfhalt /opt/halfhalt
ENV PATH=/opt/halfhalt/bin:$PATH PYTHONUNBUFFERED=1
USER 10001:10001
EXPOSE 8470 8480
ENTRYPOINT ["halfhalt"]
CMD ["serve"]

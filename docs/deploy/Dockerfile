# From the project's root: docker build -f docs/deploy/Dockerfile -t nixie .
FROM python:3.11-slim
COPY . /src
RUN pip install --no-cache-dir '/src[redis,sso]' && rm -r /src && useradd --create-home nixie
USER nixie
WORKDIR /home/nixie
ENTRYPOINT ["nixie"]
CMD ["web", "--host", "0.0.0.0"]

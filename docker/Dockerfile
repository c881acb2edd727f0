# survbind with CUDA, run as a normal user. This image has not been built: see README.md here.
#   docker build --file docker/Dockerfile --tag survbind .
# PyTorch's Linux wheels bring the CUDA libraries, so the host needs only the NVIDIA driver and
# the NVIDIA Container Toolkit. With no GPU, the same image runs on the CPU.
FROM python:3.11-slim-bookworm AS build

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/venv/bin:$PATH
RUN python -m venv /opt/venv

# The dependencies are gigabytes, and get a layer that a change to the code leaves alone.
WORKDIR /src
COPY pyproject.toml ./
RUN python -c "import tomllib; \
print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
    > requirements.txt && pip install --requirement requirements.txt

COPY README.md LICENSE ./
COPY lightning_configs lightning_configs
COPY survbind survbind
RUN pip install --no-deps .


FROM python:3.11-slim-bookworm

# Anyone may write to the home and the cache, so that `--user` can name the owner of the data.
RUN useradd --uid 1000 --create-home survbind \
    && install --directory --mode 1777 /home/survbind /cache /work
COPY --from=build /opt/venv /opt/venv

# PyTorch looks up the user's name, which an id given by `--user` does not have.
ENV PATH=/opt/venv/bin:$PATH \
    HOME=/home/survbind \
    USER=survbind \
    XDG_CACHE_HOME=/cache \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PYTHONUNBUFFERED=1
USER 1000
WORKDIR /work
ENTRYPOINT ["survbind"]
CMD ["--help"]

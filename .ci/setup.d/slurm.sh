# The sandbox installs Slurm the first time that it starts. The tests start their own.
tools/slurm-sandbox up --dir /tmp/slurm-install
tools/slurm-sandbox down --dir /tmp/slurm-install

# OpenSSH, from which tests/remote starts a server of its own, and a csh to be its login shell.
apt_install openssh-client openssh-server tcsh

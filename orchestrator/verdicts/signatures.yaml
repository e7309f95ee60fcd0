# Known causes of failure. A signature explains a run that has already failed; it never fails one.
# The earlier signature wins. A cluster profile's `signatures` come before all of these.
version: 1
signatures:
  - name: own-clean-up
    log: '\*\*\* STEP \S+ ON \S+ CANCELLED AT \S+ \*\*\*|srun: error: \S+: tasks? [\d,-]+: Terminated'
    harmless: true
  - name: python-import
    log: '^(ModuleNotFoundError|ImportError): '
    code: setup_failed
    message: a Python import failed
    advice: check that the image or `setup` installs the build and what it requires

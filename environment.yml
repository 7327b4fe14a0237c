# conda provides Python and pip the libraries, since conda-forge's torch trails the newest Python.
name: dalab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.15
  - pip
  - pip:
      - -e .

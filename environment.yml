# conda-forge picks a CUDA build of pytorch where it finds an NVIDIA driver, and a CPU build elsewhere.
name: dalab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.13
  - charset-normalizer>=3.4
  - filelock>=3.16
  - huggingface_hub>=0.30
  - ipykernel>=6.17
  - jupyterlab>=4.2
  - matplotlib-base>=3.10
  - mlxtend>=0.23
  - numpy>=2.0
  - pandas>=2.2
  - papermill>=2.6
  - pillow>=11
  - platformdirs>=4
  - pooch>=1.8
  - pyarrow>=17
  - pydantic>=2.9
  - pytorch>=2.11
  - pyyaml>=6
  - safetensors>=0.5
  - scikit-learn>=1.6
  - submitit>=1.5
  - timm>=1.0.15
  - torchvision>=0.26
  - tqdm>=4.66
  - pytest>=8
  - pip
  - pip:
      - pillow-heif>=1.0  # conda-forge may lack a build for the Python that pytorch needs
      - -e .

# `make docs` copies the pages to build/pages in the repository's layout, so relative links work.
site_name: qhybrid
docs_dir: build/pages
site_dir: build/site
strict: true
use_directory_urls: false
theme: readthedocs
markdown_extensions: [toc, tables]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warn_missing_types: false}
            heading_level: 2
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
            show_bases: false

nav:
  - README.md
  - Tutorial:
      - docs/tutorials/inspection-images.md
  - How-to guides:
      - docs/how-to/install.md
      - docs/how-to/layers.md
      - docs/how-to/circuits.md
      - docs/how-to/kernels.md
      - docs/how-to/train.md
      - docs/how-to/command-line.md
      - docs/how-to/compare.md
      - docs/how-to/backends.md
      - docs/how-to/ibm.md
      - docs/how-to/job-files.md
      - docs/how-to/migrate.md
      - docs/how-to/studies.md
      - docs/how-to/extend.md
  - Explanation:
      - docs/explanation/request-lifecycle.md
      - docs/explanation/mitigation.md
      - docs/explanation/gradients.md
      - docs/explanation/device-model.md
      - docs/explanation/shot-advice.md
      - docs/explanation/default-models.md
      - docs/explanation/splitting.md
      - docs/explanation/comparison.md
      - docs/explanation/engine.md
      - docs/explanation/architecture.md
      - docs/explanation/alam.md
      - docs/explanation/kashif.md
      - docs/explanation/basilewitsch.md
  - Reference:
      - docs/reference/glossary.md
      - docs/reference/limits.md
      - docs/reference/cli.md
      - docs/reference/layers.md
      - docs/reference/circuits.md
      - docs/reference/backends.md
      - docs/reference/runtime.md
      - docs/reference/qiskit-ml.md
      - docs/reference/data.md
      - docs/reference/formats.md
      - docs/reference/flops.md
      - docs/reference/benchmarks.md
      - docs/reference/device-benchmarks.md
      - docs/reference/scores.md
      - docs/api.md
      - circuits/README.md
      - CHANGELOG.md

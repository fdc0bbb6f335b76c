site_name: fastprior
site_dir: build/site
use_directory_urls: false  # So that it can be read without a server.
theme:
  name: material
  font: false
hooks: [docs/hooks.py]
exclude_docs: hooks.py
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions: [pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/hooks.py:FenceExamples]
            filters: ["!^_", "^__call__$", "^__getitem__$"]
            heading_level: 2
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_overloads: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - tutorial.md
  - glossary.md
  - Boxes and priors: [arrays.md, overlaps.md, priors.md, coverage.md]
  - Training: [assigners.md, augmentation.md, losses.md, adapters.md, training.md]
  - Data sets: [command-line.md, annotations.md]
  - Inference: [postprocessors.md, inference.md]
  - Exactness and speed: [porting.md, mirror.md, cuda.md, performance.md]
  - reference.md
  - CHANGELOG.md
  - Development: [CONTRIBUTING.md, internals.md]

site_name: Stoker
site_dir: build/site
strict: true
use_directory_urls: false
exclude_docs: "*.py"
hooks: [docs/commands.py]
validation: {omitted_files: warn, anchors: warn, unrecognized_links: warn}
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            heading_level: 3
            inherited_members: true
            members: false
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - index.md
  - install.md
  - tutorial.md
  - Guides:
      - guides/doctor.md
      - guides/run.md
      - guides/loader.md
      - guides/small-graphs.md
      - guides/models.md
      - guides/import.md
      - guides/training.md
      - guides/databases.md
      - guides/recommendation.md
      - guides/events.md
      - guides/large-graphs.md
      - guides/distributed.md
      - guides/monitoring.md
      - guides/cpp.md
  - Reference:
      - reference/python.md
      - reference/commands.md
      - reference/loaders.md
      - reference/time.md
      - reference/models.md
      - reference/import-edges.md
      - reference/import-nodes.md
      - reference/import-databases.md
      - reference/import-files.md
      - reference/store.md
      - reference/training.md
      - reference/labels.md
      - reference/timed-labels.md
      - reference/predictions.md
      - reference/links.md
      - reference/tables.md
      - reference/ranks.md
      - reference/partitions.md
      - reference/doctor.md
      - reference/readings.md
      - reference/limits.md
      - glossary.md
  - The project:
      - speed.md
      - tested.md
      - architecture.md
      - development.md

site_name: jetsc
site_description: Early time series classification in JAX
use_directory_urls: false # The built site then opens from files, with no server.

theme:
  name: material
  font: false # System fonts, so that a page loads nothing from another host.
  features:
    - navigation.sections
    - navigation.footer
    - content.code.copy
    - search.highlight
    - toc.follow

extra:
  generator: false

extra_css:
  - site.css

hooks:
  - scripts/site_hooks.py

watch:
  - jetsc
  - CONTRIBUTING.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            heading_level: 3
            show_root_heading: true
            show_symbol_type_heading: true
            show_source: false
            show_bases: false
            show_labels: false
            members_order: source
            filters: ["!^_", "^__call__$"]
            separate_signature: true
            show_signature_annotations: true
            signature_crossrefs: true
            merge_init_into_class: true
            line_length: 88

nav:
  - All of jetsc: index.md
  - Tutorials:
      - A classifier: tutorial.md
      - A monitor: tutorial-monitor.md
      - The UCR sweep: tutorial-sweep.md
  - How-to:
      - Fit and predict in Python: python.md
      - Read your data: data.md
      - Load the UCR archive: archive.md
      - Handle messy data: trust.md
      - Explain a decision: explaining.md
      - Write a report: report.md
      - Save and load: saving.md
      - Stream in Python: streams.md
      - Stream from a shell or MQTT: live.md
      - Export to ONNX: export.md
      - Run a sweep: sweep.md
      - Add a rule or a model: extending.md
      - Use scikit-learn and aeon: integrations.md
      - Run on a GPU: gpu.md
  - Explanation:
      - Models: models.md
      - Stopping rules: stopping.md
      - Monitors: monitors.md
      - How networks train: training.md
      - The two papers: papers.md
  - Results:
      - Accuracy: results.md
      - Every data set: results/sets.md
      - Speed and memory: benchmarks.md
  - Reference:
      - Glossary: glossary.md
      - Commands and their output: cli.md
      - Every command option: reference/commands.md
      - Python API:
          - Classifiers: reference/classifiers.md
          - Models: reference/models.md
          - Stopping rules: reference/rules.md
          - Monitors: reference/monitors.md
          - Data: reference/data.md
          - Plots and reports: reference/plots.md
          - Sweeps: reference/sweep.md
          - Base classes and checks: reference/extending.md
          - scikit-learn and aeon: reference/integrations.md
      - Contributing: contributing.md

site_name: fasteeinfer
use_directory_urls: false  # so that the site opens from a folder, with no server
exclude_docs: "*.py"

theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

validation:
  invalid_links: true
  invalid_link_anchors: true

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_", "!^of$"]
            heading_level: 3
            members_order: source
            show_bases: false
            show_source: false
            show_root_heading: true
            separate_signature: true
            show_root_full_path: false
            docstring_section_style: list

nav:
  - index.md
  - Tutorials:
      - stein.md
      - knockouts.md
      - treatment.md
      - real-decisions.md
  - Models:
      - models.md
      - graded.md
      - genomes.md
      - large-networks.md
      - general-hmms.md
  - Describing an experiment:
      - problem-file.md
      - data.md
      - networks.md
      - measurements.md
      - timing.md
  - Getting an answer:
      - inference.md
      - likelihoods.md
      - searches.md
      - explanations.md
      - report.md
      - studies.md
      - clusters.md
  - How well it works:
      - performance.md
      - accuracy.md
      - reproduction.md
  - reference.md

# Zensical builds the site from this file.
site_name: MRLNS and NestedVAE
site_description: Find which data sources a prediction needs, and remove a nuisance from an embedding.
use_directory_urls: false  # The built site then also opens from disk.
exclude_docs: "*.py*"

theme:
  font: false  # Nothing is fetched from other hosts.
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: lucide/moon, name: Switch to dark mode}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: lucide/sun, name: Switch to light mode}

extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/api/runtime_names.py]
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
            docstring_section_style: list
            filters: ["!^_", "!_$"]  # The classes list their fitted attributes.
            heading_level: 3
            inherited_members: true
            line_length: 80
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - Overview: index.md
      - Which method to use: choosing.md
  - Tutorials:
      - From sound and a table to the sources to keep: tutorial-mrlns.md
      - From sites and batches to corrected values: tutorial-nested-vae.md
  - Using it:
      - Your own data: own-data.md
      - Sound, photos and encoders: encoders.md
      - Commands and reports: command-line.md
      - Your own JAX code: python.md
  - Our methods:
      - mrlns_plus: mrlns-plus.md
      - The audit: audit.md
      - Removing batches and sites: domains.md
      - nested_vae_plus: nested-vae-plus.md
  - The papers' results:
      - MRLNS: mrlns.md
      - Sentiment analysis: sentiment.md
      - NestedVAE: nested-vae.md
  - Reference:
      - Glossary: glossary.md
      - Public data: public-data.md
      - mrlns_jax: api/mrlns.md
      - nested_vae_jax: api/nested-vae.md
      - sweep_jax: api/sweep.md
      - Speed and scale: speed.md
      - File formats: formats.md
  - Contributing:
      - Architecture: architecture.md
      - Development: development.md

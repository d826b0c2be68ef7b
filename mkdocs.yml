site_name: somebus
site_description: Predict how a parallel computer will perform without running it.
use_directory_urls: false  # so that the site also opens from disk

theme:
  name: material
  font: false  # the site fetches nothing from the network
  features: [navigation.sections, navigation.footer, content.code.copy]

extra_css: [site.css]
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
watch: [README.md, CHANGELOG.md, checkpoints/README.md]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {warn_missing_types: false}
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/interconnect.md
      - tutorials/real-machine.md
      - tutorials/own-simulator.md
      - tutorials/jobs.md
  - Interconnects:
      - interconnect/simulator.md
      - interconnect/networks.md
      - interconnect/topologies.md
      - interconnect/routing.md
      - interconnect/routers.md
      - interconnect/booksim.md
      - interconnect/workloads.md
      - interconnect/collectives.md
      - interconnect/machines.md
      - interconnect/calibration.md
      - interconnect/measurements.md
      - interconnect/shared-memory.md
      - interconnect/bus-limits.md
      - interconnect/rivals.md
      - interconnect/accuracy.md
      - interconnect/decisions.md
      - interconnect/study.md
  - Models:
      - models/choosing.md
      - models/surrogates.md
      - models/priors.md
      - models/intervals.md
      - models/problems.md
      - models/search.md
      - models/search-commands.md
      - models/search-priors.md
      - models/search-method.md
      - models/pretrained.md
      - models/tuning.md
      - models/python.md
      - models/networks.md
      - models/optimizer.md
  - Batch jobs:
      - jobs/logs.md
      - jobs/formats.md
      - jobs/times.md
      - jobs/advice.md
      - jobs/live.md
      - jobs/check.md
      - jobs/page.md
      - jobs/service.md
      - jobs/usage.md
      - jobs/replay.md
      - jobs/cluster.md
      - jobs/scheduler.md
      - jobs/settings.md
  - General:
      - glossary.md
      - files.md
      - long-runs.md
      - changelog.md
      - architecture.md
      - development.md
  - API reference:
      - api/index.md
      - api/somebus_sim.md
      - api/somebus_sim.models.md
      - api/somebus_sim.experiments.md
      - api/somebus_sim.jobs.md

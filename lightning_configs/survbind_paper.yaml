# SurvBind as its paper describes it. Values marked "ours" are ones that the paper does not give.
# `slide` and `scan` name slides and CT or MRI, or else their ready features (.h5, .pt, .npy).
# To use this recipe on another cohort's modalities, see docs/configuration.md.
data:
  class_path: survbind.data.CohortDataModule
  init_args:
    batch_size: 1
    modalities:
      slide:
        class_path: survbind.data.Slides
        init_args:
          column: slide
          side: image
          hub: true
          encoder:
            class_path: survbind.encoders.TransformersTiles
            init_args: {model: vinid/plip}
          tiling: {pixels: 224, microns_per_pixel: 1.0}
      scan:
        class_path: survbind.data.Volumes
        init_args:
          column: scan
          side: image
          encoder:
            class_path: survbind.encoders.SamMed3D
            init_args: {model: blueyo0/SAM-Med3D}
      report:
        class_path: survbind.data.Text
        init_args:
          column: report
          side: text
          hub: true
          encoder:
            class_path: survbind.encoders.TransformersText
            init_args: {model: vinid/plip}
      notes:
        class_path: survbind.data.Text
        init_args:
          column: notes
          side: text
          encoder:
            class_path: survbind.encoders.TransformersText
            init_args: {model: michiyasunaga/BioLinkBERT-large, pooling: mean} # pooling: ours
model:
  class_path: survbind.models.SurvBind
  init_args:
    linear: false
    recalibrate: false
    members: 1
    patience: null
    learning_rate: 2.0e-4 # ours
    weight_decay: 0.01 # ours
    architecture:
      width: 256
      components: null
      instance_width: null
      bag_attention: 128 # ours
      modality_attention: 128 # ours
      adapters: true
      dropout: 0.0
      modality_dropout: 0.0
    objective:
      likelihood: discrete
      intervals: 4
      censored: 1.0 # ours
      disambiguation: 0.1
      warm_up: true
      alignment: 0.1 # ours
      anchor_hubs: false
      temperature: 0.07 # ours
      queue: 64 # ours
trainer:
  max_epochs: 20 # ours

# The paper's four modalities with small open encoders, and the default model.
# The table has the columns patient_id, time, event, slide, scan, report and notes.
# `slide` and `scan` name slides and CT or MRI, or else their ready features (.h5, .pt, .npy).
#   survbind crossval --config lightning_configs/survbind_small.yaml --data.table patients.csv
data:
  class_path: survbind.data.CohortDataModule
  init_args:
    time_unit: days
    modalities:
      slide:
        class_path: survbind.data.Slides
        init_args:
          column: slide
          side: image
          hub: true
          encoder:
            class_path: survbind.encoders.TimmTiles
            init_args: {model: timm/resnet18.a1_in1k}
      scan:
        class_path: survbind.data.Volumes
        init_args:
          column: scan
          side: image
          encoder:
            class_path: survbind.encoders.SliceWise
            init_args:
              encoder:
                class_path: survbind.encoders.TimmTiles
                init_args: {model: timm/resnet18.a1_in1k}
      report:
        class_path: survbind.data.Text
        init_args:
          column: report
          side: text
          hub: true
          encoder:
            class_path: survbind.encoders.TransformersText
            init_args: {model: sentence-transformers/all-MiniLM-L6-v2, max_tokens: 256}
      notes:
        class_path: survbind.data.Text
        init_args:
          column: notes
          side: text
          encoder:
            class_path: survbind.encoders.TransformersText
            init_args: {model: sentence-transformers/all-MiniLM-L6-v2, max_tokens: 256}
model:
  class_path: survbind.models.SurvBind

# A TCGA cohort: slide features, pathology reports, age, sex and stage. Overall survival.
#   survbind crossval --config lightning_configs/tcga.yaml --data.table patients.csv
# For the progression-free interval, add: --data.time pfi_time --data.event pfi_event
data:
  class_path: survbind.data.CohortDataModule
  init_args:
    time: os_time
    event: os_event
    time_unit: days
    horizons: [365, 1095, 1825]
    fold: fold
    modalities:
      slide:
        class_path: survbind.data.Features
        init_args: {column: slide_features, side: image, hub: true}
      report:
        class_path: survbind.data.Text
        init_args:
          column: report
          side: text
          hub: true
          encoder:
            class_path: survbind.encoders.TransformersText
            init_args: {model: sentence-transformers/all-MiniLM-L6-v2, max_tokens: 256}
      clinical:
        class_path: survbind.data.Columns
        # Stage is ordinal: a trend as a number, and departures from it as a category.
        init_args: {numeric: [age, stage], categorical: [sex, stage]}
model:
  class_path: survbind.models.SurvBind

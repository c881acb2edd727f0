# Adds MRI radiomics to tcga.yaml, from mri_radiomics.csv beside the table. Give it as a second --config.
data:
  init_args:
    modalities:
      mri:
        class_path: survbind.data.Columns
        init_args: {table: mri_radiomics.csv, side: image}

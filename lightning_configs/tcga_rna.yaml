# Adds gene expression to tcga.yaml, from rna.csv beside the table. Give it as a second --config.
data:
  init_args:
    modalities:
      rna:
        class_path: survbind.data.Columns
        init_args: {table: rna.csv, side: image}

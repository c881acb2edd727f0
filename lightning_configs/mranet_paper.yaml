# MRANet with its paper's encoders, sizes and losses. Values marked "ours" are not the authors'.
# It needs PRIOR's ResNet-50 weights as a file: give their path as the backbone's `model`.
data:
  class_path: survbind.data.ChestXrayDataModule
  init_args:
    image: image
    sections: {lungs: lungs, pleura: pleura, heart: heart, bones: bones, impression: impression}
    numeric: [age, temperature, oxygen_saturation, white_cells, lymphocytes, creatinine, crp]
    categorical:
      [sex, cardiovascular, hypertension, copd, diabetes, liver, kidney, cancer, hiv]
    boxes: boxes.csv
model:
  class_path: survbind.models.MRANet
  init_args:
    backbone:
      class_path: survbind.encoders.ResNet
      init_args: {model: prior_resnet50.pt}
    detector:
      backbone: timm/resnet50.a1_in1k # ours
      architecture: resnet50
      size: 512
      stages: 4
      width: 256 # ours
      head_width: 1024
      proposals: 1000
      learning_rate: 1.0e-3
    text_encoder:
      class_path: survbind.encoders.TransformersText
      init_args: {model: UFNLP/gatortron-medium, pooling: mean}
    reports:
      decoder: healx/gpt-2-pubmed-medium
      groups:
        lungs: [0, 1, 2, 3, 4, 5, 7, 8, 9, 10, 11, 12, 13, 15]
        pleura: [0, 8]
        heart: [16, 20, 21, 22, 23, 24, 26, 27]
        bones: [17, 18, 19, 29]
        impression: [29]
      scale_width: 256
      width: 1024
      slots: 1
      findings: false
      abnormal_weight: 1.0
      adapt_head: false
      dropout: 0.0
      beams: 4
      max_tokens: 128
      loops: true
      edit: false
      epochs: 50 # ours
      learning_rate: 1.0e-5
    survival:
      width: 2048
      heads: 8
      linear: false
      dropout: 0.0
      epochs: 100 # ours
      batch_size: null
      learning_rate: 1.0e-4

"""The models that SurvBind is compared with."""

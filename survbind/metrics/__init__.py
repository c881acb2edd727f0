"""Survival metrics, with bootstrap intervals over patients."""

"""Audit: is this artifact intact and complete, and what could not be checked?"""

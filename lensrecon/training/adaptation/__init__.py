"""Fits a camera to captures alone, and tunes the network on a simulation of it."""

"""The code predictor: which agent-team graph do past runs favour for a query?"""

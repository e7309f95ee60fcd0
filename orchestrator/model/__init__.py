"""The plain, frozen data that the other packages pass along: stage, cluster, plan and result.

Standard library only, because the supervisor carries this package into the job.
"""

"""Every address of the back office, and who may use it. A view is imported at its first request."""

from typing import NamedTuple

from shop.admin.rights import Admin

JOBS_RESOURCE, _JOBS = "background-jobs", "/configuration/background-jobs"


class Route(NamedTuple):
    method: str
    path: str
    # Any one of them suffices. With none named, any right on any resource does.
    rights: str

    def allows(self, admin: Admin, resource: str) -> bool:
        if not self.rights:
            return admin.is_super or bool(admin.grants)
        return admin.may(resource, *self.rights.split())


# For each file of views and its resource, the routes by the name of their view.
ROUTES = {
    ("overview_views", JOBS_RESOURCE): {
        "home": Route("GET", "/", ""),
        "background_jobs": Route("GET", _JOBS, "view"),
        "pause": Route("POST", f"{_JOBS}/pause", "update"),
        "run_task": Route("POST", f"{_JOBS}/run-task", "update"),
    },
    ("failed_views", JOBS_RESOURCE): {
        "replay_failed": Route("POST", f"{_JOBS}/failed/replay", "update"),
        "delete_failed": Route("POST", f"{_JOBS}/failed/delete", "delete"),
    },
    ("job_views", JOBS_RESOURCE): {
        "job_list": Route("GET", f"{_JOBS}/jobs", "view"),
        "job": Route("GET", f"{_JOBS}/job/<job_id>", "view"),
        "replay_job": Route("POST", f"{_JOBS}/job/<job_id>/replay", "update"),
        "cancel_job": Route("POST", f"{_JOBS}/job/<job_id>/cancel", "update delete"),
        "run_job_now": Route("POST", f"{_JOBS}/job/<job_id>/run-now", "update"),
        "batch_list": Route("GET", f"{_JOBS}/batches", "view"),
        "cancel_batch": Route("POST", f"{_JOBS}/batches/<batch_id>/cancel", "update delete"),
        "actors": Route("GET", f"{_JOBS}/actors", "view"),
        "workers": Route("GET", f"{_JOBS}/workers", "view"),
    },
    ("export_views", "export"): {
        "export_form": Route("GET", "/export", "view"),
        "launch_export": Route("POST", "/export", "view"),
        "export_job": Route("GET", "/export/job/<int:transfer_id>", "view"),
        "download_export": Route("GET", "/export/job/<int:transfer_id>/download", "view"),
    },
    ("import_views", "import"): {
        "import_form": Route("GET", "/import", "view update"),
        "launch_import": Route("POST", "/import", "update"),
        "import_template": Route(
            "GET", "/import/template/<kind>.<any(csv,xlsx):file_format>", "view update"
        ),
        "import_job": Route("GET", "/import/job/<int:transfer_id>", "view update"),
        "match_again": Route("GET", "/import/job/<int:transfer_id>/matching", "update"),
        "download_refusals": Route("GET", "/import/job/<int:transfer_id>/refused", "view update"),
        "confirm_import": Route("POST", "/import/job/<int:transfer_id>/confirm", "update"),
        "forget_a_layout": Route("POST", "/import/layouts/<int:layout_id>/forget", "update"),
    },
    ("mailing_views", "mailing"): {
        "mailings": Route("GET", "/mailings", "view"),
        "compose_mailing": Route("GET", "/mailings/new", "update"),
        "submit_mailing": Route("POST", "/mailings/new", "update"),
        "mailing": Route("GET", "/mailings/<int:mailing_id>", "view update"),
        "cancel_mailing": Route("POST", "/mailings/<int:mailing_id>/cancel", "update delete"),
        "resume_mailing": Route("POST", "/mailings/<int:mailing_id>/resume", "update"),
    },
    ("people_views", "mailing"): {
        "people": Route("GET", "/mailings/people", "view update delete"),
        "look_up_person": Route("POST", "/mailings/people", "view update delete"),
        "suppress_person": Route("POST", "/mailings/people/suppress", "update"),
        "forget": Route("POST", "/mailings/people/forget", "delete"),
    },
    ("settings_views", "settings"): {
        "mail_settings": Route("GET", "/configuration/mail", "view"),
        "save_mail_settings": Route("POST", "/configuration/mail", "update"),
        "test_mail": Route("POST", "/configuration/mail/test", "update"),
        "modules": Route("GET", "/configuration/modules", "view"),
        "switch_module": Route("POST", "/configuration/modules", "update"),
    },
}


def may_use(admin: Admin, view: str) -> bool:
    return any(
        view in routes and routes[view].allows(admin, resource)
        for (_file, resource), routes in ROUTES.items()
    )

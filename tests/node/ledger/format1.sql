BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('1');
CREATE TABLE deliveries (
	id INTEGER NOT NULL, 
	result_id INTEGER NOT NULL, 
	destination VARCHAR NOT NULL, 
	state VARCHAR NOT NULL, 
	failures INTEGER NOT NULL, 
	strikes INTEGER NOT NULL, 
	first_failure DOUBLE, 
	retry_at DOUBLE NOT NULL, 
	problem VARCHAR, 
	PRIMARY KEY (id), 
	FOREIGN KEY(result_id) REFERENCES results (id)
);
INSERT INTO "deliveries" VALUES(1,1,'PACS','sent',0,0,NULL,0.0,NULL);
INSERT INTO "deliveries" VALUES(2,2,'PACS','sent',0,0,NULL,0.0,NULL);
INSERT INTO "deliveries" VALUES(3,3,'PACS','pending',0,0,NULL,0.0,NULL);
INSERT INTO "deliveries" VALUES(4,4,'PACS','pending',0,0,NULL,0.0,NULL);
CREATE TABLE destinations (
	id INTEGER NOT NULL, 
	name VARCHAR NOT NULL, 
	last_accepted DOUBLE, 
	problem VARCHAR, 
	PRIMARY KEY (id), 
	UNIQUE (name)
);
INSERT INTO "destinations" VALUES(1,'PACS',1.79921762770573687552e+09,'PACS at 127.0.0.1:43145 does not answer; check that it is running, its host and port, and any firewall');
CREATE TABLE instances (
	id INTEGER NOT NULL, 
	study_id INTEGER NOT NULL, 
	uid VARCHAR NOT NULL, 
	arrival INTEGER NOT NULL, 
	file VARCHAR, 
	digest VARCHAR, 
	declined VARCHAR, 
	PRIMARY KEY (id), 
	UNIQUE (study_id, uid), 
	FOREIGN KEY(study_id) REFERENCES studies (id)
);
INSERT INTO "instances" VALUES(1,1,'2.25.112786159830202096420870544382636921042',1,'spool/0bf3fc32d897491182f3d16f4f4515b2.dcm','1014b51beca34c185f1b45d7cc00c7b0074b1060868c1f87ae668ce4acfaa7fc',NULL);
INSERT INTO "instances" VALUES(2,1,'2.25.178353728102373279950630732041682724693',2,'spool/d42886e9a2e441329865aff9340712ca.dcm','1bab256800339ac8794d4ee9c5a13714e89fccc8724ccb85444a81185517c7c5',NULL);
INSERT INTO "instances" VALUES(3,1,'2.25.228995465683620805728314025848593289093',3,'spool/f0a1fcf1f2fc4893ae31619648088e26.dcm',NULL,'CT Image object; only fundus photographs and OCT are graded');
INSERT INTO "instances" VALUES(4,2,'2.25.47617531873450683098216887822332699735',1,'spool/87e5e86c4a4f4016a3220bfe20d5a6bc.dcm','1014b51beca34c185f1b45d7cc00c7b0074b1060868c1f87ae668ce4acfaa7fc',NULL);
INSERT INTO "instances" VALUES(5,3,'2.25.241261860359134966253854865558968859372',1,'spool/be62bf71a08148e5b29fafbddcfb9f69.dcm',NULL,NULL);
CREATE TABLE results (
	id INTEGER NOT NULL, 
	revision_id INTEGER NOT NULL, 
	modality VARCHAR NOT NULL, 
	class_uid VARCHAR NOT NULL, 
	uid VARCHAR NOT NULL, 
	series_uid VARCHAR NOT NULL, 
	file VARCHAR, 
	PRIMARY KEY (id), 
	FOREIGN KEY(revision_id) REFERENCES revisions (id)
);
INSERT INTO "results" VALUES(1,1,'SEG','1.2.840.10008.5.1.4.1.1.66.4','2.25.146985296722841138397639285809074266831','2.25.94971447550088908677527723663695752991','results/SEG-2.25.146985296722841138397639285809074266831.dcm');
INSERT INTO "results" VALUES(2,1,'SR','1.2.840.10008.5.1.4.1.1.88.34','2.25.755090506352086556931269165546107420','2.25.38419745931507757605325881774602540579','results/SR-2.25.755090506352086556931269165546107420.dcm');
INSERT INTO "results" VALUES(3,2,'SEG','1.2.840.10008.5.1.4.1.1.66.4','2.25.303448251067610825343892005389314393037','2.25.298263905504000205271958435998473686791','results/SEG-2.25.303448251067610825343892005389314393037.dcm');
INSERT INTO "results" VALUES(4,2,'SR','1.2.840.10008.5.1.4.1.1.88.34','2.25.128483527004183834596263332066865851797','2.25.258169504992947574645194235731492663537','results/SR-2.25.128483527004183834596263332066865851797.dcm');
CREATE TABLE revisions (
	id INTEGER NOT NULL, 
	study_id INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	created DOUBLE NOT NULL, 
	summary JSON NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (study_id, number), 
	FOREIGN KEY(study_id) REFERENCES studies (id)
);
INSERT INTO "revisions" VALUES(1,1,1,1.79921762731121206288e+09,'{"study_instance_uid": "2.25.292461687493158851461898637261620596939", "referral": "routine", "eyes": [{"laterality": "R", "referral": "routine", "quality": "usable", "amd": {"grade": "intermediate", "score": 0.926718, "neovascular": false, "neovascular_score": 0.002427, "confidence": 0.9267, "abstain": []}, "oedema": {"grade": "absent", "score": 0.000311, "confidence": 0.9997, "abstain": []}, "review_reasons": [], "notes": [], "not_assessed": ["Retinopathy (NHS), graded as if diabetic", "Maculopathy (NHS), graded as if diabetic", "geographic atrophy", "pigment change", "macular hole, epiretinal membrane and other disease on OCT", "whether the scan covers the fovea"], "images": [{"kind": "OCT", "sop_instance_uids": ["2.25.112786159830202096420870544382636921042"], "quality": "usable", "grades": {"amd": "intermediate", "oedema": "absent"}, "findings": [{"lesion": "elevation", "count": 3, "bscan_count": 5, "volume_mm3": 0.02707}]}]}, {"laterality": "L", "referral": "none", "quality": "usable", "amd": {"grade": "none", "score": 0.005577, "neovascular": false, "neovascular_score": 0.000882, "confidence": 0.9944, "abstain": []}, "retinopathy": {"grade": "R0", "score": 0.06588, "referable_score": 0.008582, "confidence": 0.9341, "abstain": []}, "maculopathy": {"grade": "M0", "score": 3e-06, "confidence": 1.0, "abstain": []}, "review_reasons": [], "notes": [], "not_assessed": ["Macular oedema on OCT", "geographic atrophy", "pigment change", "IRMA, venous beading and new vessels as separate lesions", "the retina outside the photograph"], "images": [{"kind": "photograph", "sop_instance_uids": ["2.25.178353728102373279950630732041682724693"], "quality": "usable", "grades": {"amd": "none", "retinopathy": "R0", "maculopathy": "M0"}, "findings": []}]}], "declined": [{"sop_instance_uid": "2.25.228995465683620805728314025848593289093", "reason": "CT Image object; only fundus photographs and OCT are graded"}], "revision": 1, "notes": [], "made_by": {"software": "0.1.0", "protocol": "Beckman and NHS R/M, version 1", "fundus-quality": "model.onnx sha256:2d6164873498b92baffe96e098b03c0150eaae957c0def3a6b4b76b40bef1423 metadata.json sha256:c2fa42e73cd4efcfbf25a3a48fd632db5eb4349b1dfdb5427a870ce5e363bd64", "fundus-segment": "model.onnx sha256:150e7bb937c5207de200861f91ae8847f2d373ea0b73d482d3a28f4b773d3b16 metadata.json sha256:f494d2f9750d87d9c17af4a04cbbf99d32cddffb27e7d8e9074f355e3f70c519", "fundus-stage": "model.onnx sha256:4f0b4aec30a50a6a15126e54d4d09fad0cb47f308fd2108e9cb2c1da4b9421ab metadata.json sha256:22e9e0f30e9d385f8dcdb6da969b8e9fdd78cb627963af83dc60fafe928df5b8", "oct-segment": "model.onnx sha256:9a55f14524fd64e7b9e6cde8f9bba7cc30a2fd76986d57c21d44c361f4b8d864 metadata.json sha256:e17a2cc1fba4cd41442eeee4480cc0fb40e608b0982788ffec7da1f22e003d9d", "oct-stage": "model.onnx sha256:e7ee4b789d65a3af4eb387f6ec791d2d27f0f21ca0ddd713ca3509ba588bb700 metadata.json sha256:ac4701eedc566cfbadfa3e6d2d27dd398d4411940a2f0d20bf1c8b5eb39aa325"}, "disclaimer": "Unverified result. amdnode is not a certified medical device."}');
INSERT INTO "revisions" VALUES(2,2,1,1.79921763284844374655e+09,'{"study_instance_uid": "2.25.266354215409527783932509030278075606496", "referral": "routine", "eyes": [{"laterality": "R", "referral": "routine", "quality": "usable", "amd": {"grade": "intermediate", "score": 0.926718, "neovascular": false, "neovascular_score": 0.002427, "confidence": 0.9267, "abstain": []}, "oedema": {"grade": "absent", "score": 0.000311, "confidence": 0.9997, "abstain": []}, "review_reasons": [], "notes": [], "not_assessed": ["Retinopathy (NHS), graded as if diabetic", "Maculopathy (NHS), graded as if diabetic", "geographic atrophy", "pigment change", "macular hole, epiretinal membrane and other disease on OCT", "whether the scan covers the fovea"], "images": [{"kind": "OCT", "sop_instance_uids": ["2.25.47617531873450683098216887822332699735"], "quality": "usable", "grades": {"amd": "intermediate", "oedema": "absent"}, "findings": [{"lesion": "elevation", "count": 3, "bscan_count": 5, "volume_mm3": 0.02707}]}]}], "declined": [], "revision": 1, "notes": [], "made_by": {"software": "0.1.0", "protocol": "Beckman and NHS R/M, version 1", "fundus-quality": "model.onnx sha256:2d6164873498b92baffe96e098b03c0150eaae957c0def3a6b4b76b40bef1423 metadata.json sha256:c2fa42e73cd4efcfbf25a3a48fd632db5eb4349b1dfdb5427a870ce5e363bd64", "fundus-segment": "model.onnx sha256:150e7bb937c5207de200861f91ae8847f2d373ea0b73d482d3a28f4b773d3b16 metadata.json sha256:f494d2f9750d87d9c17af4a04cbbf99d32cddffb27e7d8e9074f355e3f70c519", "fundus-stage": "model.onnx sha256:4f0b4aec30a50a6a15126e54d4d09fad0cb47f308fd2108e9cb2c1da4b9421ab metadata.json sha256:22e9e0f30e9d385f8dcdb6da969b8e9fdd78cb627963af83dc60fafe928df5b8", "oct-segment": "model.onnx sha256:9a55f14524fd64e7b9e6cde8f9bba7cc30a2fd76986d57c21d44c361f4b8d864 metadata.json sha256:e17a2cc1fba4cd41442eeee4480cc0fb40e608b0982788ffec7da1f22e003d9d", "oct-stage": "model.onnx sha256:e7ee4b789d65a3af4eb387f6ec791d2d27f0f21ca0ddd713ca3509ba588bb700 metadata.json sha256:ac4701eedc566cfbadfa3e6d2d27dd398d4411940a2f0d20bf1c8b5eb39aa325"}, "disclaimer": "Unverified result. amdnode is not a certified medical device."}');
CREATE TABLE studies (
	id INTEGER NOT NULL, 
	uid VARCHAR NOT NULL, 
	last_arrival DOUBLE NOT NULL, 
	arrivals INTEGER NOT NULL, 
	waiting BOOLEAN NOT NULL, 
	on_disk BOOLEAN NOT NULL, 
	failures INTEGER NOT NULL, 
	retry_at DOUBLE NOT NULL, 
	problem VARCHAR, 
	PRIMARY KEY (id), 
	UNIQUE (uid)
);
INSERT INTO "studies" VALUES(1,'2.25.292461687493158851461898637261620596939',1.79921761558576083182e+09,3,0,1,0,0.0,NULL);
INSERT INTO "studies" VALUES(2,'2.25.266354215409527783932509030278075606496',1.79921763017414832117e+09,1,0,1,0,0.0,NULL);
INSERT INTO "studies" VALUES(3,'2.25.279883671761860462188785917186433367981',1.79921763404417252535e+09,1,1,1,0,0.0,NULL);
CREATE INDEX ix_studies_waiting ON studies (waiting);
CREATE INDEX ix_studies_on_disk ON studies (on_disk);
CREATE INDEX ix_results_revision_id ON results (revision_id);
CREATE INDEX ix_deliveries_result_id ON deliveries (result_id);
CREATE INDEX ix_deliveries_queue ON deliveries (state, destination, retry_at);
COMMIT;
